//! Large things on bad links: the bodies and answers of tasks, and the rate of content.

mod tasks;
