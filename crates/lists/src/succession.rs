//! Whether a list is a likely successor of another. A download that went wrong is not, as a rule.

use sanitizer_policy::sets::{Entry, List};

/// With fewer entries of a family, a list is taken to be kept by hand, and may change freely.
const MIN_ENTRIES: usize = 10;
const MAX_GROWTH: u128 = 4;

/// How a list differs too much from the one that it would replace.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Leap {
    #[error(
        "it would lose over half of its {family} entries: it has {before}, and would have {after}"
    )]
    Loss { family: &'static str, before: usize, after: usize },
    #[error(
        "it would cover far more {family} addresses than before: {} in place of {}; its widest new entry is {widest}",
        amount(*after),
        amount(*before)
    )]
    Growth { family: &'static str, before: u128, after: u128, widest: Entry },
}

struct Family {
    name: &'static str,
    is_ipv4: bool,
    /// The addresses that any list may gain, and those that a short one may.
    free_gain: u128,
    free_gain_if_short: u128,
    /// A sixteenth of all addresses, which is too much to gain however many were covered before.
    huge_gain: u128,
}

const IPV4: Family = Family {
    name: "IPv4",
    is_ipv4: true,
    free_gain: 1 << (32 - 16),
    free_gain_if_short: 1 << (32 - 8),
    huge_gain: 1 << (32 - 4),
};

const IPV6: Family = Family {
    name: "IPv6",
    is_ipv4: false,
    free_gain: 1 << (128 - 32),
    free_gain_if_short: 1 << (128 - 16),
    huge_gain: 1 << (128 - 4),
};

/// Checks `new` as the replacement of `old`, each family by itself. Any list may follow an empty one.
pub fn check_succession(old: &List, new: &List) -> Result<(), Leap> {
    if old.is_empty() || old.digest() == new.digest() {
        return Ok(());
    }
    // A wide entry swallows others, so growth is the cause where both show.
    IPV4.check_growth(old.v4(), new.v4(), new)?;
    IPV6.check_growth(old.v6(), new.v6(), new)?;
    IPV4.check_loss(old.v4(), new.v4())?;
    IPV6.check_loss(old.v6(), new.v6())
}

impl Family {
    fn check_growth<T>(&self, old: &[[T; 2]], new: &[[T; 2]], list: &List) -> Result<(), Leap>
    where
        T: Copy + Ord + Into<u128>,
    {
        let (before, after) = (coverage(old), coverage(new));
        let gain = after.saturating_sub(before);
        let free = if old.len() < MIN_ENTRIES { self.free_gain_if_short } else { self.free_gain };
        if gain <= free || (gain < self.huge_gain && after <= before.saturating_mul(MAX_GROWTH)) {
            return Ok(());
        }
        let entries = list.iter().filter(|entry| entry.first().is_ipv4() == self.is_ipv4);
        let gained = entries.zip(new).filter(|(_, span)| !holds(old, span));
        let widest = gained.max_by_key(|&(_, &[first, last])| last.into() - first.into());
        let (widest, _) = widest.expect("it has gained addresses");
        Err(Leap::Growth { family: self.name, before, after, widest })
    }

    fn check_loss<T: Copy + Ord>(&self, old: &[[T; 2]], new: &[[T; 2]]) -> Result<(), Leap> {
        let is_enough = |count: usize| 2 * count >= old.len();
        // Entries that were joined into wider ones are not lost.
        let kept = || old.iter().filter(|span| holds(new, span)).count();
        if old.len() < MIN_ENTRIES || is_enough(new.len()) || is_enough(kept()) {
            return Ok(());
        }
        Err(Leap::Loss { family: self.name, before: old.len(), after: new.len() })
    }
}

/// Whether one of a list's entries holds the whole span.
fn holds<T: Copy + Ord>(spans: &[[T; 2]], &[first, last]: &[T; 2]) -> bool {
    let reaching = spans.get(spans.partition_point(|ends| ends[1] < last));
    reaching.is_some_and(|ends| ends[0] <= first)
}

/// The addresses in a list's entries, whose neighbours may overlap. All of IPv6 counts one less.
fn coverage<T: Copy + Into<u128>>(spans: &[[T; 2]]) -> u128 {
    let (mut sum, mut uncounted) = (0_u128, 0);
    for [first, last] in spans.iter().map(|ends| ends.map(Into::into)) {
        sum = sum.saturating_add(last - first.max(uncounted)).saturating_add(1);
        uncounted = last.saturating_add(1);
    }
    sum
}

/// A number of addresses, in scientific notation if it is huge.
fn amount(addresses: u128) -> String {
    match u64::try_from(addresses) {
        Ok(few) => few.to_string(),
        Err(_) => format!("{:.1e}", addresses as f64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `count` entries, with a number in place of `N` and `M`.
    fn rows(row: &str, count: usize) -> String {
        let fill = |index: usize| {
            row.replace('N', &(index / 100).to_string()).replace('M', &(index % 100).to_string())
        };
        (0..count).map(|index| fill(index) + " ").collect()
    }

    fn check(old: &str, new: &str) -> Result<(), String> {
        let [old, new]: [List; 2] = [old, new]
            .map(|text| text.split_whitespace().map(|it| it.parse::<Entry>().unwrap()).collect());
        check_succession(&old, &new).map_err(|leap| leap.to_string())
    }

    const V4: &str = "45.N.M.0/24";
    const V6: &str = "2001:db8:N:M::/64";

    #[test]
    fn half_of_a_family_may_go_and_no_more() {
        assert_eq!(check(&rows(V4, 1000), &rows(V4, 500)), Ok(()));
        assert_eq!(
            check(&rows(V4, 1000), &rows(V4, 499)).unwrap_err(),
            "it would lose over half of its IPv4 entries: it has 1000, and would have 499"
        );
        let both = rows(V4, 1000) + &rows(V6, 10);
        assert!(check(&both, &rows(V4, 1000)).unwrap_err().contains("half of its IPv6 entries"));
        assert!(check(&both, "").is_err());
    }

    #[test]
    fn entries_may_be_joined_or_exchanged() {
        assert_eq!(check(&rows(V4, 1000), &rows("45.M.0.0/17", 10)), Ok(()));
        assert_eq!(check(&rows(V4, 1000), &rows("46.N.M.0/24", 1000)), Ok(()));
        assert!(check(&rows(V4, 1000), &rows("46.M.0.0/17", 10)).is_err());
    }

    #[test]
    fn a_prefix_that_lost_a_digit_is_named() {
        assert_eq!(
            check(&rows(V4, 10_000), &(rows(V4, 9000) + "45.9.148.0/2")).unwrap_err(),
            "it would cover far more IPv4 addresses than before: 1073741824 in place of 2560000; \
             its widest new entry is 0.0.0.0/2"
        );
        let bogons = rows(V4, 100) + "224.0.0.0/3 ";
        let wide = rows(V4, 100) + "0.0.0.0/0";
        for (old, cut, widest) in [
            (&*bogons, "99.1.1.1/3", "96.0.0.0/3"),
            (&wide, "2001:db8::1/12", "2000::/12"),
            (&rows(V6, 100), "2a00:1::/4", "2000::/4"),
            ("192.0.2.1 ::1", "::/0", "::/0"),
            ("192.0.2.1", "198.51.100.0/2", "192.0.0.0/2"),
        ] {
            let refusal = check(old, &format!("{old} {cut}")).unwrap_err();
            assert!(refusal.ends_with(&format!("widest new entry is {widest}")), "{refusal}");
        }
    }

    #[test]
    fn a_list_may_grow_fourfold_or_by_a_network() {
        assert_eq!(check(&rows(V4, 1000), &rows(V4, 4000)), Ok(()));
        assert!(check(&rows(V4, 1000), &rows(V4, 4001)).is_err());
        let hosts = rows("45.0.N.M", 100) + &rows("2001:db8::N:M", 100);
        assert_eq!(check(&hosts, &format!("{hosts} 10.1.0.0/16 2001:db9::/32")), Ok(()));
        assert!(check(&hosts, &format!("{hosts} 10.2.0.0/15")).is_err());
        assert!(check(&hosts, &format!("{hosts} 2001:dba::/31")).is_err());
    }

    #[test]
    fn a_short_list_and_a_first_one_are_free() {
        let friends = "192.0.2.1 192.0.2.7 198.51.100.0/24";
        for new in ["", "192.0.2.1", "10.0.0.0/8 2001:db8::/32"] {
            assert_eq!(check(friends, new), Ok(()), "{new}");
        }
        assert_eq!(check("", "0.0.0.0/0 ::/0"), Ok(()));
    }

    #[test]
    fn an_address_in_two_entries_counts_once() {
        assert_eq!(coverage::<u32>(&[[0, 9], [5, 14], [20, 20]]), 16);
        assert_eq!(coverage(&[[0, u128::MAX]]), u128::MAX);
    }
}
