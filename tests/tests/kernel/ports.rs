//! What is set for each interface.

use sanitizer_abi::steering::{Placement, Port};
use sanitizer_policy::DropReason;
use sanitizer_tests::kernel::Kernel;
use sanitizer_tests::packet::{Packet, UDP};

#[test]
fn a_port_holds_although_another_thread_removes_one_meanwhile() {
    let mut runner = Kernel::with("").runner;
    let (steering, frame) = (runner.dataplane().steering().clone(), Packet::v4(UDP).frame());
    let mirror = Port { placement: Placement::Mirror as u32, ..Port::default() };
    for _ in 0..200 {
        steering.set_port(1, None).unwrap();
        let start = std::sync::Barrier::new(2);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                start.wait();
                steering.set_port(2, None).unwrap();
            });
            start.wait();
            steering.set_port(1, Some(mirror)).unwrap();
        });
        assert_eq!(runner.run(1, &frame).unwrap().verdict, Err(DropReason::Mirror));
    }
}
