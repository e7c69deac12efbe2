//! Takes one unit through plan, hooks, apply and save.

pub mod hook;
pub mod kubernetes;
