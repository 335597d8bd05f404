//! `BanService`.

use std::net::IpAddr;

use ipnet::IpNet;
use sanitizer_api::Failure;
use sanitizer_api::v1::ban_service_server::BanService;
use sanitizer_api::v1::{
    BanRecord, CreateBansRequest, CreateBansResponse, DeleteBansRequest, DeleteBansResponse,
    ListBansRequest, ListBansResponse,
};
use sanitizer_text::quoted;
use tonic::Request;

use super::paging::{bad_token, page};
use super::sets::{parse_all, ttl_from_api};
use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::bans::order;
use crate::engine::{BanOrder, Lifting};
use crate::model::Ban;

#[tonic::async_trait]
impl BanService for Services {
    async fn create_bans(&self, request: Request<CreateBansRequest>) -> Reply<CreateBansResponse> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        let address = |text: &String| {
            let bad =
                |_| Failure::invalid("user_address", format!("{} is not an address", quoted(text)));
            text.parse::<IpAddr>().map(|it| it.to_canonical()).map_err(bad)
        };
        let order = BanOrder {
            sources: parse_all("sources", &request.sources)?,
            ttl: request.ttl.map(ttl_from_api).transpose()?,
            user_address: Some(&request.user_address)
                .filter(|it| !it.is_empty())
                .map(address)
                .transpose()?,
            comment: request.comment,
            force: request.force,
            no_shorten: request.no_shorten,
        };
        self.write_set(caller, request.validate_only, |engine, writer| {
            let bans = engine.ban(writer, order)?;
            let expire_time = bans.first().and_then(|ban| ban.expires).map(Into::into);
            Ok(CreateBansResponse { banned_count: bans.len() as u32, expire_time })
        })
        .await
    }

    async fn delete_bans(&self, request: Request<DeleteBansRequest>) -> Reply<DeleteBansResponse> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        let sources = parse_all("sources", &request.sources)?;
        self.write_set(caller, request.validate_only, move |engine, writer| {
            let Lifting { lifted_count, remaining } =
                engine.unban(writer, &sources, request.comment.as_deref())?;
            let remaining = remaining.iter().map(Ban::source).collect();
            Ok(DeleteBansResponse { lifted_count: lifted_count as u32, remaining })
        })
        .await
    }

    /// Bans come and go between pages, so a token names the last one that was listed.
    async fn list_bans(&self, request: Request<ListBansRequest>) -> Reply<ListBansResponse> {
        let (caller, ListBansRequest { page_size, page_token }) = Caller::of(request);
        caller.require_unlimited()?;
        let all = self.daemon.read_sets(|handle| handle.bans.running(&handle.sets())).await?;
        let after = match page_token.split(' ').collect::<Vec<_>>()[..] {
            [""] => None,
            [prefix, owner, set] => {
                Some((prefix.parse::<IpNet>().map_err(|_| bad_token())?, owner, set))
            }
            _ => return Err(bad_token().into()),
        };
        let rest = &all[all.partition_point(|ban| Some(order(ban)) <= after)..];
        let bans = page(rest.iter().map(BanRecord::from), page_size);
        let last = rest[..bans.len()].last().filter(|_| bans.len() < rest.len()).map(order);
        let manual_count = all.iter().filter(|ban| !ban.origin.author.is_empty()).count();
        reply(ListBansResponse {
            bans,
            next_page_token: last
                .map(|(prefix, owner, set)| format!("{prefix} {owner} {set}"))
                .unwrap_or_default(),
            manual_count: manual_count as u32,
            automatic_count: (all.len() - manual_count) as u32,
        })
    }
}

impl From<&Ban> for BanRecord {
    fn from(ban: &Ban) -> Self {
        let sanitizer_events::BanOrigin { author, comment, owner, set, rule, sid } =
            (*ban.origin).clone();
        let (start_time, expire_time) = (ban.start.map(Into::into), ban.expires.map(Into::into));
        Self {
            source: ban.source(),
            start_time,
            expire_time,
            author,
            comment,
            owner,
            set,
            rule,
            sid,
        }
    }
}
