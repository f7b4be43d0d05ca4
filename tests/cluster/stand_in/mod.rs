//! The stand-in pod: whether `status` agrees with what real pods meet.

mod conduct;
mod faults;
mod property;
mod remedies;
mod site;
