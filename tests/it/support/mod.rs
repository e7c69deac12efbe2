pub mod kubernetes;
pub mod proxy;
pub mod stores;
pub mod testbed;
