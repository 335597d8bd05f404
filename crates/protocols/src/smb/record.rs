//! An exchange's object in EVE.

use std::collections::BTreeMap;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::exchange::{Detail, Exchange, Negotiation, Opening, Tree};
use super::header::{Command, Handle};
use super::login::{Login, Ntlm};
use super::names;
use crate::dcerpc::{self, hyphenated};
use crate::krb5::Ticket;
use crate::{Text, members, object};

impl Serialize for Exchange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (status, status_code) = self.outcome.map(names::outcome).unzip();
        let is_v1 = self.header.is_some_and(|it| matches!(it.command, Command::V1(_)));
        let mut object = serializer.serialize_map(None)?;
        members!(object,
            "id"?: self.number,
            "dialect": self.dialect.as_deref().unwrap_or("unknown"),
            "command"?: self.header.map(|it| names::command(it.command)),
            "status"?: status,
            "status_code"?: status_code,
            "session_id"?: self.header.map(|it| it.session),
            "tree_id"?: self.header.map(|it| it.tree),
        );
        describe(&self.detail, is_v1, &mut object)?;
        object.end()
    }
}

fn describe<M: SerializeMap>(detail: &Detail, is_v1: bool, object: &mut M) -> Result<(), M::Error> {
    match detail {
        Detail::Plain | Detail::OldOpening(_) | Detail::Closing(_) => {}
        Detail::Negotiation(negotiation) => describe_negotiation(negotiation, object)?,
        Detail::Login(login) => describe_login(login, object)?,
        Detail::Tree(tree) => describe_tree(tree, is_v1, object)?,
        Detail::Opening(opening) => describe_opening(opening, object)?,
        Detail::Control(code) => object.serialize_entry("function", &names::control(*code))?,
        Detail::Renaming { handle, from, to } => {
            let info = [("class", "FILE_INFO"), ("info_level", "SMB2_FILE_RENAME_INFO")];
            members!(object,
                "set_info"?: (!is_v1).then(|| BTreeMap::from(info)),
                "rename": BTreeMap::from([("from", Text(from)), ("to", Text(to))]),
                "fuid": fuid(*handle),
            );
        }
        Detail::Deletion { handle, name, is_set } => {
            let subcommand = if handle.is_some() { "SET_FILE_INFO" } else { "SET_PATH_INFO" };
            members!(object,
                "filename": path(name),
                "access": access(*is_set),
                "subcmd"?: is_v1.then_some(subcommand),
                "level_of_interest"?: is_v1.then_some("Set Disposition Information"),
                "fuid": fuid(*handle),
            );
        }
        Detail::File(file) => {
            members!(object,
                "filename": Text(file.content.file.name()),
                "share": Text(&file.share),
                "fuid": fuid(Some(file.handle)),
            );
        }
        Detail::Call(_, call) => {
            object.serialize_entry("dcerpc", &dcerpc::Record { call, is_in_pipe: true })?;
        }
    }
    Ok(())
}

fn describe_negotiation<M: SerializeMap>(it: &Negotiation, object: &mut M) -> Result<(), M::Error> {
    let [read, write] = it.largest.map(|size| Some(size).filter(|&size| size > 0));
    members!(object,
        "client_dialects": Vec::from_iter(it.offered.iter().map(|it| Text(it))),
        "client_guid"?: it.client.map(guid),
        "server_guid": it.server.map(guid).unwrap_or_default(),
        "max_read_size"?: read,
        "max_write_size"?: write,
    );
    Ok(())
}

fn describe_login<M: SerializeMap>(login: &Login, object: &mut M) -> Result<(), M::Error> {
    let [request, response] = login.systems.each_ref().map(|names| {
        let [system, software] = names.as_ref()?;
        Some(BTreeMap::from([("native_os", Text(system)), ("native_lm", Text(software))]))
    });
    members!(object,
        "ntlmssp"?: &login.ntlm,
        "kerberos"?: login.ticket.as_ref().map(Shown),
        "request"?: request,
        "response"?: response,
    );
    Ok(())
}

fn describe_tree<M: SerializeMap>(
    tree: &Tree,
    is_v1: bool,
    object: &mut M,
) -> Result<(), M::Error> {
    let services = ["request", "response"].into_iter().zip(&tree.services);
    let services = services.filter_map(|(key, service)| Some((key, Text(service.as_ref()?))));
    let kind = ["UNKNOWN", "FILE", "PIPE", "PRINT"].get(usize::from(tree.kind));
    object.serialize_entry(
        if tree.has_pipes() || tree.asks_for_pipes() { "named_pipe" } else { "share" },
        &Text(&tree.path),
    )?;
    members!(object,
        "service"?: is_v1.then(|| BTreeMap::from_iter(services)),
        "share_type"?: (!is_v1).then(|| kind.unwrap_or(&"UNKNOWN")),
    );
    Ok(())
}

fn describe_opening<M: SerializeMap>(opening: &Opening, object: &mut M) -> Result<(), M::Error> {
    const IS_DIRECTORY: u32 = 0x1;
    const DELETES_ON_CLOSE: u32 = 0x1000;
    const DISPOSITIONS: &str =
        "FILE_SUPERSEDE FILE_OPEN FILE_CREATE FILE_OPEN_IF FILE_OVERWRITE FILE_OVERWRITE_IF";
    let Opening { name, disposition, options, opened } = opening;
    let is_directory = options & IS_DIRECTORY != 0 && !name.is_empty();
    let [created, accessed, modified, changed] =
        opened.map_or([0; 4], |it| it.times.map(unix_time));
    object.serialize_entry(if is_directory { "directory" } else { "filename" }, &path(name))?;
    members!(object,
        "disposition": DISPOSITIONS.split(' ').nth(*disposition as usize).unwrap_or("UNKNOWN"),
        "access": access(options & DELETES_ON_CLOSE != 0),
        "created": created,
        "accessed": accessed,
        "modified": modified,
        "changed": changed,
        "size": opened.map_or(0, |it| it.size),
        "fuid": fuid(opened.map(|it| it.handle)),
    );
    Ok(())
}

impl Serialize for Ntlm {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let version = self.version.map(|[major, minor, low, high, .., revision]| {
            format!("{major}.{minor} build {} rev {revision}", u16::from_le_bytes([low, high]))
        });
        object!(serializer,
            "domain": Text(&self.domain),
            "user": Text(&self.user),
            "host": Text(&self.host),
            "version"?: version,
        )
    }
}

struct Shown<'a>(&'a Ticket);

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let parts = Vec::from_iter(self.0.service.iter().map(|part| Text(part)));
        object!(serializer, "realm": Text(&self.0.realm), "snames": parts)
    }
}

fn path(name: &[u8]) -> Text<'_> {
    Text(if name.is_empty() { b"<share_root>" } else { name })
}

fn access(deletes: bool) -> &'static str {
    if deletes { "delete on close" } else { "normal" }
}

/// Windows counts tenths of microseconds since 1601.
fn unix_time(time: u64) -> u64 {
    (time / 10_000_000).saturating_sub(11_644_473_600)
}

fn fuid(handle: Option<Handle>) -> String {
    match handle {
        Some(Handle::V1(id)) => format!("{id:04x}"),
        Some(Handle::V2(id)) => guid(id),
        Some(Handle::Pending(_)) => guid([0xff; 16]),
        None => String::new(),
    }
}

/// As Suricata writes it: the last two groups too are taken for little-endian numbers.
fn guid(mut bytes: [u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..12, 12..16].into_iter().for_each(|it| bytes[it].reverse());
    hyphenated(u128::from_be_bytes(bytes))
}
