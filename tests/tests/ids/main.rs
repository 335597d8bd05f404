//! Both stages of the IDS, through `sanitizerd replay`.

mod cases;
mod encapsulations;
mod field_cases;
mod planted;
mod steering;
