mod cluster;
mod faults;
mod following;
mod proxy;
mod relays;
mod requests;
mod security;
mod versions;
