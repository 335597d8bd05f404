//! EVE's `email` object.

use serde::{Serialize, Serializer};

use super::{Mail, parameters};
use crate::support::unless_empty;
use crate::{Text, object, smtp};

impl Serialize for Mail {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let addresses =
            |buffer| unless_empty(parameters::split(self.headers.get(buffer, 0)?, b',').map(Text));
        object!(serializer,
            "status": "PARSE_DONE",
            "from"?: self.headers.get(smtp::FROM, 0).map(Text),
            "to"?: addresses(smtp::TO),
            "cc"?: addresses(smtp::CC),
            "attachment"?: self.attachments.names.if_any(),
            "url"?: unless_empty(self.urls.as_recorded().map(Text)),
        )
    }
}
