//! The hooks at which a device's received packets can be filtered.

use sanitizer_abi::named_enum;

named_enum! {
    /// Where the program runs, the earliest first.
    enum Mode {
        /// In the driver.
        Native = "native",
        /// At the bottom of the stack, on any driver. It turns GRO off.
        Generic = "generic",
        /// At traffic control's ingress hook, behind GRO, on any device.
        Tc = "tc",
    }
}
