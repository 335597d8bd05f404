//! EVE's `email` object.

use serde::{Serialize, Serializer};

use super::{Mail, parameters};
use crate::{Text, object, smtp};

impl Serialize for Mail {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let addresses = |buffer| texts(parameters::split(self.headers.get(buffer, 0)?, b','));
        object!(serializer,
            "status": "PARSE_DONE",
            "from"?: self.headers.get(smtp::FROM, 0).map(Text),
            "to"?: addresses(smtp::TO),
            "cc"?: addresses(smtp::CC),
            "attachment"?: self.attachments.names.if_any(),
            "url"?: texts(self.urls.as_recorded()),
        )
    }
}

fn texts<'a>(values: impl Iterator<Item = &'a [u8]>) -> Option<Vec<Text<'a>>> {
    Some(Vec::from_iter(values.map(Text))).filter(|texts| !texts.is_empty())
}
