mod add;
mod admit;
mod create_space;
mod delete;
mod delete_space;
mod put;
mod remove;
mod renew;

pub use self::{
    add::add, admit::admit, create_space::create_space, delete::delete, delete_space::delete_space, put::put,
    remove::remove, renew::renew,
};
