mod fixture;
mod history;
mod indexes;
mod model;
mod storage;
