#![no_main]

use sanitizer_tests::fuzz::KERNEL;

libfuzzer_sys::fuzz_target!(init: KERNEL.sow(), |input: &[u8]| {
    (KERNEL.check)(input);
});
