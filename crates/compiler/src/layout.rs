//! Writes the graph and all that it refers to as the bytes of a generation.

use std::mem::offset_of;

use rustc_hash::FxHashMap;
use sanitizer_abi::ReprC;
use sanitizer_abi::key::{Field, Key, RANGE_GUARDS, WORD_ADDRESSES, WORD_TRAITS};
use sanitizer_abi::limiter::{ACTION_GUARDED, Guard};
use sanitizer_abi::sets::{NO_SLOT, SetPlace, TEST_DESTINATION, TEST_NEGATED, TEST_SET};
use sanitizer_abi::tables::{
    self, HashStep, Header, Ipv6Tail, LINE_BYTES, LINK_END, LINK_TO_HASH, MAX_PAGES, PAGE_BYTES,
    STAGE_FRAGMENTS, STAGE_TRACKING, STAGE_TRANSLATION, Span, Step, Term, TestStep, link_to,
};
use sanitizer_policy::Ruleset;

use crate::Error;
use crate::entry::{Entries, Entry};
use crate::graph::{Graph, Kind};
use crate::guard::guard;
use crate::header::{Roots, header, plain_action, rule_normalization};
use crate::region::{Constraint, Family};
use crate::values::SetTest;

const _: () = assert!(
    HashStep::SIZE == LINE_BYTES
        && TestStep::SIZE == LINE_BYTES
        && tables::Normalization::SIZE <= LINE_BYTES
);

/// The bytes of a generation.
pub struct Tables {
    image: Vec<u8>,
    /// Where the test steps are.
    tests: Vec<usize>,
    /// Where the places of the sets begin.
    sets: usize,
}

impl Tables {
    /// Fills in what only the loader knows: the bank of the later pages, and each rank's counter.
    pub fn bind(&mut self, bank: u32, counters: &[u32]) {
        self.put(offset_of!(Header, bank), bank);
        for &offset in &self.tests {
            let test = &mut self.image[offset..];
            counters[Step::read(test).rank as usize]
                .write(&mut test[offset_of!(TestStep, counter)..]);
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
        self.put_guards(ruleset, &mut actions)?;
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
                *action = link_to(offset) | ACTION_GUARDED;
            }
        }
        Ok(())
    }

    /// Writes one clause for each constraint, then the spans of all their terms.
    fn put_conditions(&mut self, rule: &str, constraints: &[&Constraint]) -> Result<u32, Error> {
        let mut terms = Vec::new();
        for (field, values) in constraints {
            let clause_end = terms.len()
                + values.patterns.len()
                + values.sets.len()
                + usize::from(!values.spans.is_empty());
            let patterns = values
                .patterns
                .iter()
                .map(|pattern| (pattern.mask, vec![(pattern.value, pattern.value)]));
            let spans = (!values.spans.is_empty()).then(|| (field.highest(), values.spans.clone()));
            for (mask, spans) in spans.into_iter().chain(patterns) {
                terms.push((*field, mask, spans, terms.len() + 1 == clause_end, None));
            }
            for &test in &values.sets {
                terms.push((*field, 0, Vec::new(), terms.len() + 1 == clause_end, Some(test)));
            }
        }
        let values = terms.iter().map(|term| term.2.len()).sum();
        let limit = (PAGE_BYTES - terms.len() * Term::SIZE) / Span::SIZE;
        if values > limit {
            return Err(Error::ListsTooLong { rule: rule.to_owned(), values, limit });
        }

        let start = self.allocate(terms.len() * Term::SIZE + values * Span::SIZE)?;
        let mut next_span = start + terms.len() * Term::SIZE;
        for (index, (field, mask, spans, ends_clause, set)) in terms.iter().enumerate() {
            let word = field.place().word;
            let words = if field.place().bits > 64 { [word, word + 1] } else { [word, word] };
            let term = Term {
                offsets: words.map(|word| (word * u64::SIZE) as u16),
                ends_clause: (*ends_clause).into(),
                ends_conditions: (index + 1 == terms.len()).into(),
                set_test: set.map_or(0, |test| set_test(*field, test)),
                spans: set.map_or(next_span % PAGE_BYTES, |test| self.set_place(test.index)) as u32,
                span_count: spans.len() as u32,
                masks: halves(*field, *mask),
            };
            self.put(start + index * Term::SIZE, term);
            for &(first, last) in spans {
                self.put(
                    next_span,
                    Span { first: halves(*field, first), last: halves(*field, last) },
                );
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

/// Takes for each direction the graph of the enforced rules, and that of the audited.
pub fn lay_out(ruleset: &Ruleset, graphs: &[[(Graph, Entries); 2]; 2]) -> Result<Tables, Error> {
    let mut tables = Tables { image: Vec::new(), tests: Vec::new(), sets: 0 };
    tables.allocate(Header::SIZE)?;
    tables.sets = tables.allocate(ruleset.sets.len() * SetPlace::SIZE)?;
    let actions = tables.put_actions(ruleset)?;
    let mut roots = [[Roots::default(); 2]; 2];
    for (roots, (graph, entries)) in roots.as_flattened_mut().iter_mut().zip(graphs.as_flattened())
    {
        *roots = put_graph(&mut tables, ruleset, &actions, entries, graph)?;
    }
    tables.put(0, header(ruleset, roots));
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
    let conditions = entries.conditions.iter().map(|(rank, constraints)| {
        tables.put_conditions(&ruleset.rules[*rank as usize].rule.name, constraints)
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

fn set_test(field: Field, test: SetTest) -> u8 {
    let side = if matches!(field, Field::Dst4 | Field::Dst6) { TEST_DESTINATION } else { 0 };
    TEST_SET | side | if test.negated { TEST_NEGATED } else { 0 }
}

/// A field's value as a term sees it: in its place in the key, as a high and a low half.
fn halves(field: Field, value: u128) -> [u64; 2] {
    let placed = value << field.place().shift;
    [(placed >> 64) as u64, placed as u64]
}
