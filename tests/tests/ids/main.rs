//! Both stages of the IDS, through `sanitizerd replay`.

mod cases;
mod planted;
mod steering;
