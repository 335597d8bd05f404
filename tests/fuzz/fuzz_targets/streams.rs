#![no_main]

use sanitizer_tests::fuzz::STREAMS;

libfuzzer_sys::fuzz_target!(init: STREAMS.sow(), |input: &[u8]| {
    (STREAMS.check)(input);
});
