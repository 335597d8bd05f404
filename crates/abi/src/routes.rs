//! The daemon's copy of the host's routes, for `drop_spoofed`. The kernel answers a program's
//! question for a route only while the host forwards, and names only one of a route's devices.

shared_constants! {
    /// The routes of one family that are copied.
    MAX_ROUTES: usize = 10_000;
    /// The devices of all routes to one prefix.
    MAX_ROUTE_DEVICES: usize = 15;
    /// The bits of a [`RouteKey`] in front of its address.
    ROUTE_FAMILY_BITS: u32 = 32;
}

shared_struct! {
    struct RouteKey as route_key {
        /// The prefix's length, plus [`ROUTE_FAMILY_BITS`].
        bits: u32,
        ipv6: u32,
        /// In the order of the wire.
        address: [u32; 4],
    }
}

shared_struct! {
    struct RouteDevices as route_devices {
        /// So many of the first are next hops of a route with several paths.
        multipath: u32,
        /// The list ends at its first 0.
        devices: [u32; MAX_ROUTE_DEVICES],
    }
}
