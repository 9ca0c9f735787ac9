use crate::report::Row;

pub fn measure() -> Vec<Row> {
    Vec::new()
}
