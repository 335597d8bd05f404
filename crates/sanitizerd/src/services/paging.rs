//! Long lists, a page at a time.

use prost::Message;
use sanitizer_api::{ErrorReason, Failure, parts};

use super::{DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE};

pub struct Page<M> {
    pub items: Vec<M>,
    pub next_page_token: String,
    pub total_size: u32,
}

/// The page that a token asks for, of a list that stays the same for as long as `etag` does.
pub fn page_of<T, M: Message>(
    list: &[T],
    etag: &str,
    (token, size): (&str, u32),
    to_api: impl Fn(&T) -> M,
) -> Result<Page<M>, Failure> {
    let start = match token.split_once('-') {
        None if token.is_empty() => 0,
        Some((its, start)) if its == etag => start.parse().map_err(|_| bad_token())?,
        Some((its, _)) if its.len() == etag.len() => {
            let cause = "the list has changed since the first page; list it again";
            return Err(Failure::of_field(ErrorReason::EtagMismatch, "page_token", cause));
        }
        _ => return Err(bad_token()),
    };
    let items = page(list.iter().skip(start).map(to_api), size);
    let end = start.saturating_add(items.len());
    let next_page_token = if end < list.len() { format!("{etag}-{end}") } else { String::new() };
    Ok(Page { items, next_page_token, total_size: list.len() as u32 })
}

/// As many items as were asked for and fit in a message.
pub fn page<M: Message>(items: impl Iterator<Item = M>, asked: u32) -> Vec<M> {
    let size = if asked == 0 { DEFAULT_PAGE_SIZE } else { MAX_PAGE_SIZE.min(asked as usize) };
    parts::runs(items.take(size)).next().unwrap_or_default()
}

pub fn bad_token() -> Failure {
    Failure::invalid("page_token", "it is not one that this daemon gave out")
}
