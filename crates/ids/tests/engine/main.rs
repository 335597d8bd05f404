//! The engine, driven through its public interface.

mod actions;
mod caps;
mod cutting;
mod eve;
mod keywords;
mod rig;
mod state;
mod steering;
mod tcp;
mod tunnels;
