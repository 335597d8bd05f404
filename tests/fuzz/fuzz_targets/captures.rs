#![no_main]

use sanitizer_tests::fuzz::CAPTURES;

libfuzzer_sys::fuzz_target!(init: CAPTURES.sow(), |input: &[u8]| {
    (CAPTURES.check)(input);
});
