//! The public cases that come out otherwise than in Suricata, and why.

pub type Exceptions = &'static [(&'static [&'static str], &'static str)];

pub const OTHER_ALERTS: Exceptions = &[
    (
        &["dns--task-7018-dns-ips-stream-rule"],
        "inline, Suricata reports a match again with each packet while it is in the window",
    ),
    (
        &["eve-payload-03-tcp-exact-overlap-ips", "eve-overlap-payload-03-ips"],
        "inline, Suricata rewrites a contradicting segment and matches it again; here it is dropped",
    ),
    (
        &["bug-2511"],
        "the rule is for the request, and Suricata shows it an anomaly of the response",
    ),
    (
        &["bug-5464-verdict-05", "detect-flowbits"],
        "Suricata inspects a stream only once it is acknowledged, which the capture's one packet is not",
    ),
    (
        &["bug-2576-02", "bug-2576-02-ips", "bug-2576-03", "http2-files"],
        "the list that the rule names is not among the case's files",
    ),
    (
        &["ja4-rules-requires", "ja4-rules-requires-off"],
        "Suricata alerts once more, for a packet that it makes up when the TLS flow ends",
    ),
    (
        &["detect-app-layer-protocol-04"],
        "Suricata learns the client's protocol once that is acknowledged, and no packet of its follows",
    ),
    (&["dns-over-http2"], "Suricata reports only 15 of the 18 alerts of one packet"),
    (
        &["detect-app-layer-state-01"],
        "Suricata matches a state with each packet, and before a transaction has begun",
    ),
    (
        &["detect-http-uri--UriTestSig16"],
        "Suricata lets the second request match by raw bytes of the first",
    ),
    (&["detect-chksum-02"], "one checksum looks as offloading leaves it, and so is not invalid"),
    (
        &["http-chunked"],
        "the request's body never comes, and Suricata does not inspect all its headers",
    ),
    (
        &["stream-async--http--stream-async-6063-cli-02"],
        "only one direction is seen, which Suricata does not inspect by default",
    ),
];

pub const OTHER_RECORDS: Exceptions = &[
    (
        &["http-gap-double", "http-gap-whole-body"],
        "Suricata adds the bytes beyond a Content-Length to the file, if they are in the same segment",
    ),
    (
        &["tcp-fastopen-10-syn-data-ignore"],
        "Suricata begins a new flow when a SYN comes again without its Fast Open data",
    ),
    (&["vxlan-decoder-01"], "the client of the inner flow is the one that sends the DNS query"),
    (&["entropy--entropy-03"], "Suricata also notes the entropy for a rule that does not match"),
    (
        &["stream-async--http--stream-async-6063-cli-02"],
        "only one direction is seen, which Suricata does not parse by default",
    ),
    (&["http-range-multiflows"], "Suricata joins the ranges of several flows into one file"),
];
