use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sanitizer_text::is_unprintable;

use crate::load_files;

const SEEDS: &[(&str, &str)] = &[
    ("a", r#"alert tcp [10.0.0.0/8,!$HTTP_SERVERS,::1] 1: <> any ![2,3] (msg:"a\;"; sid:1;)"#),
    ("a", r#"drop ip (content:"a|00|b"; fast_pattern:1,2; http_uri; pcre:"/[a]\Qb$/UER"; sid:1;)"#),
    (
        "a",
        "alert http\n( /* a */ http_uri; content:\"a;b\",depth 4; # b\n bufferlen:1<=>2; sid:1; )",
    ),
    ("a", "alert udp (byte_extract:1,0,n; byte_test:n,!&,n,0,string,hex; byte_jump:2,n; sid:1;)"),
    ("a", "alert ip (byte_math:bytes 1,offset 0,oper +,rvalue 1,result n; isdataat:!n; sid:1;)"),
    ("a", r#"alert dns (dns.query; xor:"01"; base64_decode; base64_data; content:"a"; sid:1;)"#),
    ("a", "alert tcp (flags:S+,12; ttl:1-9; tos:x1; ip_proto:!udp; fragoffset:>1; sid:1;)"),
    (
        "a",
        "alert tls (flowbits:isset,a|b; xbits:set,a,track ip_src; ssl_state:client_hello; sid:1;)",
    ),
    ("classification.config", "config classification: a,b,1"),
    ("threshold.config", "suppress gen_id 1, sig_id 2, track by_src, ip [1.1.1.1-1.1.1.9]"),
    (
        "threshold.config",
        "threshold gen_id 1, sig_id 2, type both, track by_src, count 1, seconds 2",
    ),
];

const NUMBERS: &[&str] = &["0", "-1", "65535", "4294967296", "18446744073709551615", "0x"];
const CHARACTERS: &str = "\"\\;:,|!()[]<>=-$#/*&  \n\r\0\x1b\u{85}\u{a0}é\u{202e}\u{feff}";

fn mutate(text: &mut Vec<char>, random: &mut ChaCha8Rng) {
    let start = random.random_range(0..=text.len());
    let end = (start + random.random_range(0..3)).min(text.len());
    let replacement: Vec<_> = match random.random_range(0..4) {
        0 => Vec::new(),
        1 => NUMBERS.choose(random).unwrap().chars().collect(),
        2 => vec![*CHARACTERS.chars().collect::<Vec<_>>().choose(random).unwrap()],
        _ => {
            let options: Vec<_> = SEEDS.choose(random).unwrap().1.split_inclusive(';').collect();
            let after_option = text[start..].iter().position(|&it| it == ';');
            let place = after_option.map_or(start, |offset| start + offset + 1);
            text.splice(place..place, options.choose(random).unwrap().chars());
            return;
        }
    };
    text.splice(start..end, replacement);
}

#[test]
fn damaged_text_never_panics_and_is_reported_as_plain_text() {
    for &seed in SEEDS {
        assert_eq!(load_files(&[seed]).refused, []);
    }
    let mut random = ChaCha8Rng::seed_from_u64(4);
    let mut survivors = 0;
    for _ in 0..40_000 {
        let (name, seed) = SEEDS.choose(&mut random).unwrap();
        let mut text = seed.chars().collect();
        for _ in 0..random.random_range(1..4) {
            mutate(&mut text, &mut random);
        }
        let loaded = load_files(&[(name, &String::from_iter(text))]);
        for refused in &loaded.refused {
            let shown = format!("{refused} {}", refused.reason.kind());
            assert!(!shown.contains(is_unprintable), "{shown:?}");
        }
        for (_, content) in loaded.signatures.iter().filter_map(|it| it.fast_pattern()) {
            assert!(!content.fast_bytes().is_empty());
            survivors += 1;
        }
    }
    assert!(survivors > 100, "the mutations leave too few rules whole to test much");
}
