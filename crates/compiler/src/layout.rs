//! Writes the graph and all that it refers to as the bytes of a generation.

use std::mem::offset_of;

use rustc_hash::FxHashMap;
use sanitizer_abi::ReprC;
use sanitizer_abi::key::{Key, RANGE_GUARDS, WORD_ADDRESSES, WORD_TRAITS};
use sanitizer_abi::limiter::{ACTION_GUARDED, Guard};
use sanitizer_abi::sets::{NO_SLOT, SetPlace};
use sanitizer_abi::tables::{
    self, ACTION_LOGS, ACTION_PASS, HashStep, Header, Ipv6Tail, LINE_BYTES, LINK_END, LINK_TO_HASH,
    MAX_PAGES, PAGE_BYTES, STAGE_FRAGMENTS, STAGE_TRACKING, STAGE_TRANSLATION, Span, Step, Term,
    TestStep, link_to,
};
use sanitizer_policy::{DEFAULT_OWNER, Ruleset};

use crate::Error;
use crate::entry::{Conditions, Entries, Entry};
use crate::graph::{Graph, Kind};
use crate::guard::guard;
use crate::header::{Roots, header, plain_action, rule_normalization};
use crate::region::Family;
use crate::terms::terms;

const _: () = assert!(
    HashStep::SIZE == LINE_BYTES
        && TestStep::SIZE == LINE_BYTES
        && Guard::SIZE <= LINE_BYTES
        && tables::Normalization::SIZE <= LINE_BYTES
);

/// The bytes of a generation.
pub struct Tables {
    image: Vec<u8>,
    /// Where the test steps are.
    tests: Vec<usize>,
    /// Where the guards with a limit are, in the order of their rules.
    limits: Vec<usize>,
    /// Where the places of the sets begin.
    sets: usize,
}

impl Tables {
    /// Fills in what only the loader knows: the bank of the later pages, and the counters. Those are
    /// one for each rank, and then one for each limit.
    pub fn bind(&mut self, bank: u32, counters: &[u32]) {
        self.put(offset_of!(Header, bank), bank);
        for &offset in &self.tests {
            let test = &mut self.image[offset..];
            counters[Step::read(test).rank as usize]
                .write(&mut test[offset_of!(TestStep, counter)..]);
        }
        for (&offset, counter) in self.limits.iter().rev().zip(counters.iter().rev()) {
            counter.write(&mut self.image[offset + offset_of!(Guard, excess_counter)..]);
        }
    }

    /// Has the connections that an earlier policy has given a translation keep it.
    pub fn keep_translating(&mut self) {
        let stages = Header::read(&self.image).stages;
        let needed = STAGE_FRAGMENTS | STAGE_TRACKING | STAGE_TRANSLATION;
        self.put(offset_of!(Header, stages), stages | needed);
    }

    /// Fills in the slot of each of the ruleset's sets.
    pub fn bind_sets(&mut self, ruleset: &Ruleset, slots: &[u32]) {
        for (index, (set, &slot)) in ruleset.sets.iter().zip(slots).enumerate() {
            let never_ban =
                ruleset.never_ban(&set.owner).map(|set| set.map_or(NO_SLOT, |set| slots[set]));
            self.put(self.set_place(index), SetPlace { slot, never_ban, padding: 0 });
        }
        let [never_ban, _] = ruleset.never_ban(DEFAULT_OWNER);
        self.put(offset_of!(Header, never_ban), never_ban.map_or(NO_SLOT, |set| slots[set]));
    }

    fn set_place(&self, index: usize) -> usize {
        self.sets + index * SetPlace::SIZE
    }

    /// The bytes in use of each page.
    pub fn pages(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.image.chunks(PAGE_BYTES)
    }

    /// Makes room for `bytes`, from the start of a line and within one page.
    fn allocate(&mut self, bytes: usize) -> Result<usize, Error> {
        let mut start = self.image.len();
        if start % PAGE_BYTES + bytes > PAGE_BYTES {
            start = start.next_multiple_of(PAGE_BYTES);
        }
        let limit = MAX_PAGES * PAGE_BYTES;
        if start + bytes > limit {
            return Err(Error::TablesTooLarge { limit });
        }
        self.image.resize(start + bytes.next_multiple_of(LINE_BYTES), 0);
        Ok(start)
    }

    fn put(&mut self, offset: usize, value: impl ReprC) {
        value.write(&mut self.image[offset..]);
    }

    /// The action of each rule. Rules with the same operators share them.
    fn put_actions(&mut self, ruleset: &Ruleset) -> Result<Vec<u32>, Error> {
        let mut links = FxHashMap::default();
        let mut actions = Vec::with_capacity(ruleset.rules.len());
        let unsure = ruleset.unsure_drops();
        for (rank, owned) in ruleset.rules.iter().enumerate() {
            let is_unsure = unsure.has_rule(rank);
            let normalization = rule_normalization(owned, is_unsure);
            actions.push(
                if normalization.operators == 0 && normalization.offload == 0 && !owned.is_audited()
                {
                    plain_action(ruleset, &owned.rule, is_unsure)
                } else if let Some(&link) = links.get(&normalization) {
                    link
                } else {
                    let offset = self.allocate(tables::Normalization::SIZE)?;
                    self.put(offset, normalization);
                    *links.entry(normalization).or_insert(link_to(offset))
                },
            );
        }
        // A packet that a guard lets by has the action behind it, so both have to say.
        mark_logged(ruleset, &mut actions);
        self.put_guards(ruleset, &mut actions)?;
        mark_logged(ruleset, &mut actions);
        Ok(actions)
    }

    /// Puts a guard in front of the action of each rule that needs one.
    fn put_guards(&mut self, ruleset: &Ruleset, actions: &mut [u32]) -> Result<(), Error> {
        for (owned, action) in ruleset.rules.iter().zip(actions) {
            let index = |name: &str| {
                ruleset.set_index(&owned.owner, name).expect("a policy declares its sets")
            };
            if let Some(guard) = guard(owned, *action, |name| self.set_place(index(name)) as u32) {
                let offset = self.allocate(Guard::SIZE)?;
                self.put(offset, guard);
                self.limits.extend(owned.rule.limit.is_some().then_some(offset));
                *action = link_to(offset) | ACTION_GUARDED;
            }
        }
        Ok(())
    }

    /// Writes the terms, and then the spans of all of them.
    fn put_conditions(&mut self, rule: &str, conditions: &Conditions) -> Result<u32, Error> {
        let terms = terms(conditions, |index| self.set_place(index) as u32);
        let values = terms.iter().map(|(_, spans)| spans.len()).sum();
        let limit = (PAGE_BYTES - terms.len() * Term::SIZE) / Span::SIZE;
        if values > limit {
            return Err(Error::ListsTooLong { rule: rule.to_owned(), values, limit });
        }

        let start = self.allocate(terms.len() * Term::SIZE + values * Span::SIZE)?;
        let mut next_span = start + terms.len() * Term::SIZE;
        for (index, (mut term, spans)) in terms.into_iter().enumerate() {
            if !spans.is_empty() {
                (term.spans, term.span_count) =
                    ((next_span % PAGE_BYTES) as u32, spans.len() as u32);
            }
            self.put(start + index * Term::SIZE, term);
            for span in spans {
                self.put(next_span, span);
                next_span += Span::SIZE;
            }
        }
        Ok(link_to(start))
    }

    fn put_test(&mut self, offset: usize, entry: &Entry, test: TestStep) {
        let (value, mask) = (entry.cube.value, entry.cube.mask);
        let test = TestStep {
            traits: value[WORD_TRAITS] as u32,
            traits_mask: mask[WORD_TRAITS] as u32,
            low: entry.low,
            high: entry.high | RANGE_GUARDS,
            addresses: value[WORD_ADDRESSES],
            addresses_mask: mask[WORD_ADDRESSES],
            ..test
        };
        self.put(offset, test);
        self.tests.push(offset);
        if entry.family == Family::V6 {
            let tail = |key: Key| std::array::from_fn(|word| key[WORD_ADDRESSES + 1 + word]);
            self.put(offset + LINE_BYTES, Ipv6Tail { addresses: tail(value), masks: tail(mask) });
        }
    }

    /// Finds a place for every node. Hash steps go first, to share the first page with the header.
    fn place_nodes(&mut self, graph: &Graph, entries: &[Entry]) -> Result<Vec<usize>, Error> {
        let mut offsets = vec![0; graph.nodes.len()];
        for (offset, node) in offsets.iter_mut().zip(&graph.nodes).rev() {
            if let Kind::Hash(hash) = &node.kind {
                *offset = self.allocate(HashStep::SIZE + hash.1.len() * u32::SIZE)?;
            }
        }
        for (offset, node) in offsets.iter_mut().zip(&graph.nodes).rev() {
            if let Kind::Test(entry) = node.kind {
                let has_tail = entries[entry as usize].family == Family::V6;
                *offset = self.allocate(TestStep::SIZE + usize::from(has_tail) * Ipv6Tail::SIZE)?;
            }
        }
        Ok(offsets)
    }
}

fn mark_logged(ruleset: &Ruleset, actions: &mut [u32]) {
    for (owned, action) in ruleset.rules.iter().zip(actions) {
        if ruleset.logs_drops_of(owned) && *action != ACTION_PASS {
            *action |= ACTION_LOGS;
        }
    }
}

/// Takes for each direction the graph of the enforced rules and that of the audited, and then that
/// of the automatic ones.
pub fn lay_out(
    ruleset: &Ruleset,
    graphs: &[[(Graph, Entries); 2]; 2],
    automatic: &(Graph, Entries),
) -> Result<Tables, Error> {
    let mut tables = Tables { image: Vec::new(), tests: Vec::new(), limits: Vec::new(), sets: 0 };
    tables.allocate(Header::SIZE)?;
    tables.sets = tables.allocate(ruleset.sets.len() * SetPlace::SIZE)?;
    tables.bind_sets(ruleset, &vec![NO_SLOT; ruleset.sets.len()]);
    let actions = tables.put_actions(ruleset)?;
    let mut roots = [[Roots::default(); 2]; 2];
    for (roots, (graph, entries)) in roots.as_flattened_mut().iter_mut().zip(graphs.as_flattened())
    {
        *roots = put_graph(&mut tables, ruleset, &actions, entries, graph)?;
    }
    let automatic = put_graph(&mut tables, ruleset, &actions, &automatic.1, &automatic.0)?;
    tables.put(0, header(ruleset, roots, automatic));
    Ok(tables)
}

/// Returns the links to its roots.
fn put_graph(
    tables: &mut Tables,
    ruleset: &Ruleset,
    actions: &[u32],
    entries: &Entries,
    graph: &Graph,
) -> Result<Roots, Error> {
    let offsets = tables.place_nodes(graph, &entries.all)?;
    let conditions = entries.conditions.iter().map(|(rank, conditions)| {
        tables.put_conditions(&ruleset.rules[*rank as usize].rule.name, conditions)
    });
    let conditions = conditions.collect::<Result<Vec<_>, _>>()?;

    let link = |id: u32| match graph.nodes[id as usize].kind {
        Kind::End => LINK_END,
        Kind::Test(_) => link_to(offsets[id as usize]),
        Kind::Hash(_) => link_to(offsets[id as usize]) | LINK_TO_HASH,
    };
    for (node, &offset) in graph.nodes.iter().zip(&offsets) {
        let step = Step { rank: node.rank, next: link(node.next), skip: link(node.skip) };
        match &node.kind {
            Kind::End => {}
            Kind::Test(entry) => {
                let entry = &entries.all[*entry as usize];
                let conditions =
                    entry.conditions.map_or(LINK_END, |index| conditions[index as usize]);
                let action = actions[entry.rank as usize];
                tables.put_test(
                    offset,
                    entry,
                    TestStep { step, conditions, action, ..TestStep::default() },
                );
            }
            Kind::Hash(hash) => {
                tables.put(offset, HashStep { step, ..hash.0 });
                for (index, &(bucket, filter)) in hash.1.iter().enumerate() {
                    tables.put(offset + HashStep::SIZE + index * u32::SIZE, link(bucket) | filter);
                }
            }
        }
    }
    Ok(graph.roots.map(link))
}
