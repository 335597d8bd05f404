/* `clamp_sent_mss`, the one operator of `scrub` that is for sent packets. */
#pragma once

#include "normalize/segment.h"
#include "normalize/tcp.h"

/* Returns whether it has lowered the MSS of a SYN, or under audit would have. */
__verified_alone int clamp_sent_mss(context *ctx, const struct packet *packet,
				    const struct normalization *scrub)
{
	struct draft *draft = this_cpus_draft();
	struct survey *survey;

	if (!packet || !scrub || !draft || !wants(scrub, OPERATOR_CLAMP_SENT_MSS) ||
	    !(key_get(packet, FIELD_TCP_FLAGS) & TCP_SYN))
		return false;
	survey = &draft->survey;
	survey_options(ctx, packet, read_control(ctx, packet), survey);
	if (!survey->mss_offset || survey->is_signed)
		return false;
	survey->options.writes = writes(scrub);
	lower(ctx, &survey->options, OPERATOR_CLAMP_SENT_MSS, survey->mss_offset, scrub->mss_clamp);
	if (!survey->options.edits.acted)
		return false;
	if (writes(scrub))
		add_to_checksum(ctx, packet, survey->options.edits.changes);
	return true;
}
