#![no_main]

use sanitizer_tests::fuzz::SIGNATURES;

libfuzzer_sys::fuzz_target!(init: SIGNATURES.sow(), |input: &[u8]| {
    (SIGNATURES.check)(input);
});
