//! The names of record types and response codes.

pub(super) const A: u16 = 1;
pub(super) const NS: u16 = 2;
pub(super) const CNAME: u16 = 5;
pub(super) const SOA: u16 = 6;
pub(super) const NULL: u16 = 10;
pub(super) const PTR: u16 = 12;
pub(super) const MX: u16 = 15;
pub(super) const TXT: u16 = 16;
pub(super) const AAAA: u16 = 28;
pub(super) const SRV: u16 = 33;
pub(super) const OPT: u16 = 41;
pub(super) const SSHFP: u16 = 44;

/// Those that Suricata names. EVE has the others as numbers.
#[rustfmt::skip]
pub(super) const TYPES: &[(&str, u16)] = &[
    ("A", A), ("NS", NS), ("MD", 3), ("MF", 4), ("CNAME", CNAME), ("SOA", SOA), ("MB", 7),
    ("MG", 8), ("MR", 9), ("NULL", NULL), ("WKS", 11), ("PTR", PTR), ("HINFO", 13), ("MINFO", 14),
    ("MX", MX), ("TXT", TXT), ("RP", 17), ("AFSDB", 18), ("X25", 19), ("ISDN", 20), ("RT", 21),
    ("NSAP", 22), ("NSAPPTR", 23), ("SIG", 24), ("KEY", 25), ("PX", 26), ("GPOS", 27),
    ("AAAA", AAAA), ("LOC", 29), ("NXT", 30), ("SRV", SRV), ("ATMA", 34), ("NAPTR", 35), ("KX", 36),
    ("CERT", 37), ("A6", 38), ("DNAME", 39), ("OPT", OPT), ("APL", 42), ("DS", 43),
    ("SSHFP", SSHFP), ("IPSECKEY", 45), ("RRSIG", 46), ("NSEC", 47), ("DNSKEY", 48), ("DHCID", 49),
    ("NSEC3", 50), ("NSEC3PARAM", 51), ("TLSA", 52), ("HIP", 55), ("CDS", 59), ("CDNSKEY", 60),
    ("HTTPS", 65), ("SPF", 99), ("TKEY", 249), ("TSIG", 250), ("MAILA", 254), ("ANY", 255),
    ("URI", 256),
];

#[rustfmt::skip]
pub(super) const CODES: &[(&str, u16)] = &[
    ("NOERROR", 0), ("FORMERR", 1), ("SERVFAIL", 2), ("NXDOMAIN", 3), ("NOTIMP", 4), ("REFUSED", 5),
    ("YXDOMAIN", 6), ("YXRRSET", 7), ("NXRRSET", 8), ("NOTAUTH", 9), ("NOTZONE", 10),
    ("BADVERS", 16), ("BADSIG", 16), ("BADKEY", 17), ("BADTIME", 18), ("BADMODE", 19), ("BADNAME", 20),
    ("BADALG", 21), ("BADTRUNC", 22),
];

/// A number as EVE has it: by its name in a table, or else in digits.
#[derive(Clone, Copy)]
pub(super) struct Named(pub u16, pub &'static [(&'static str, u16)]);

impl std::fmt::Display for Named {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.1.iter().find(|(_, number)| *number == self.0) {
            Some((name, _)) => formatter.write_str(name),
            None => self.0.fmt(formatter),
        }
    }
}

impl serde::Serialize for Named {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
