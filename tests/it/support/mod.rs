pub mod docs;
pub mod ec2;
pub mod image;
pub mod kubernetes;
pub mod project;
pub mod proxy;
pub mod stores;
pub mod testbed;
