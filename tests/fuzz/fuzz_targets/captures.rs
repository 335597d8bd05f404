#![no_main]

use sanitizer_tests::fuzz::CAPTURES;

libfuzzer_sys::fuzz_target!(init: CAPTURES.sow(), |input: &[u8]| _ = (CAPTURES.check)(input));
