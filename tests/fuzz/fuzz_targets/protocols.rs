#![no_main]

use sanitizer_tests::fuzz::PROTOCOLS;

libfuzzer_sys::fuzz_target!(init: PROTOCOLS.sow(), |input: &[u8]| {
    (PROTOCOLS.check)(input);
});
