#![no_main]

use sanitizer_tests::fuzz::LISTS;

libfuzzer_sys::fuzz_target!(init: LISTS.sow(), |input: &[u8]| {
    (LISTS.check)(input);
});
