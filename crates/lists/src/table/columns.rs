//! Chooses the columns of a table that are its entries, by their headings and their first rows.

use csv::StringRecord;

use super::cells::{cell, whole};
use crate::names::{self, Extent, Role};
use crate::{extents, fields};

/// Columns beyond these are never read.
const MAX_COLUMNS: usize = 256;

/// A column of entries.
pub struct Column {
    pub index: usize,
    /// The column that widens its addresses, by its heading.
    pub extent: Option<(usize, Extent)>,
}

/// The columns to read, and the heading of one that has addresses and is left out.
pub fn choose(
    header: Option<&StringRecord>,
    rows: &[StringRecord],
) -> Option<(Vec<Column>, Option<String>)> {
    let first = rows.first()?;
    let name = |index| header.map_or("", |header| cell(header, index));
    let width = first.len().max(header.map_or(0, StringRecord::len)).min(MAX_COLUMNS);
    let families: Vec<[bool; 2]> = (0..width)
        .map(|index| {
            let entries = rows.iter().filter_map(|row| whole(row, index)?.entry());
            entries.fold([false; 2], |[v4, v6], it| {
                [v4 || it.first().is_ipv4(), v6 || it.first().is_ipv6()]
            })
        })
        .collect();
    let holds_addresses = |index: usize| families[index] != [false; 2];
    // Three numbers may be a version, but four are a broken address.
    let is_meant = |index: &usize| {
        whole(first, *index)
            .is_some_and(|it| holds_addresses(*index) || it.text.matches('.').count() > 2)
    };
    let rank = |&index: &usize| {
        (names::role(name(index)).max(Role::Unknown), fields::is_url(cell(first, index)))
    };
    let extent =
        |own: usize, other: usize| names::extent(name(own), name(other), holds_addresses(other));
    let column = |chosen: usize| {
        let start =
            (0..width).find(|&it| holds_addresses(it) && extent(it, chosen) == Some(Extent::End));
        let index = start.unwrap_or(chosen);
        let others = (0..width).filter(|&it| it != index);
        let extents = others.filter_map(|other| Some((other, extent(index, other)?)));
        // A "subnet" may also be a column of names.
        let extents = extents.filter(|&(other, extent)| {
            extent == Extent::End
                || rows.iter().all(|row| cell(row, other).is_empty())
                || rows.iter().any(|row| extents::may_widen(cell(row, other)))
        });
        Column { index, extent: extents.min_by_key(|&(other, it)| (it, other < index)) }
    };
    let chosen =
        (0..width).filter(is_meant).min_by_key(rank).filter(|it| rank(it).0 != Role::Never)?;
    let mut columns = vec![column(chosen)];
    let is_free = |columns: &[Column], index: usize| {
        let uses = |it: &Column| it.index == index || it.extent.is_some_and(|it| it.0 == index);
        header.is_some()
            && holds_addresses(index)
            && rank(&index).0 == Role::Unknown
            && !columns.iter().any(uses)
    };
    let other_family = families[chosen].map(|has| !has);
    let twin = (0..width).find(|&it| is_free(&columns, it) && families[it] == other_family);
    columns.extend(twin.map(column));
    let unread = (0..width).find(|&it| is_free(&columns, it)).map(|it| name(it).to_owned());
    Some((columns, unread))
}
