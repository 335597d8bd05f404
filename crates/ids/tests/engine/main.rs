//! The engine, driven through its public interface.

mod corpus;
