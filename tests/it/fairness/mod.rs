//! Nobody starves another: in each test one user or peer takes all that it can, and another is served.

mod logs;
mod site_slots;
