#![no_main]

use sanitizer_tests::fuzz::PACKETS;

libfuzzer_sys::fuzz_target!(init: PACKETS.sow(), |input: &[u8]| {
    (PACKETS.check)(input);
});
