//! Both stages of the IDS, through `sanitizerd replay`.

mod cases;
mod field_cases;
mod planted;
mod steering;
