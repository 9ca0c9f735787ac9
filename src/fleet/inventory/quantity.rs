//! Adds up Kubernetes quantities, such as the memory of a cluster's nodes.

use std::collections::BTreeMap;

use crate::message::inventory::Quantities;

const MAX_NAMES: usize = 64;

/// In thousandths, rounded up as Kubernetes does.
fn parse(quantity: &str) -> Option<u128> {
    let quantity = quantity.strip_prefix('+').unwrap_or(quantity);
    let (number, suffix) =
        quantity.split_at(quantity.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(quantity.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let place = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
    let (twos, tens) =
        match (place(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]), place(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]))
        {
            (Some(place), _) => (10 * (place + 1), 0),
            (_, Some(place)) => (0, 3 * (place as i32 - 3)),
            _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
        };
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << twos)?;
    let tens = tens + 3 - fraction.len() as i32;
    let scale = 10u128.checked_pow(tens.unsigned_abs())?;
    if tens < 0 { Some(digits.div_ceil(scale)) } else { digits.checked_mul(scale) }
}

/// What is not a quantity is left out.
pub fn sum<'a>(all: impl Iterator<Item = &'a Quantities>) -> Quantities {
    let mut sums = BTreeMap::<&String, (u128, bool)>::new();
    for (name, quantity) in all.flatten() {
        if let Some(millis) = parse(quantity).filter(|_| sums.len() < MAX_NAMES || sums.contains_key(name)) {
            let (sum, is_binary) = sums.entry(name).or_default();
            (*sum, *is_binary) = (sum.saturating_add(millis), *is_binary || quantity.ends_with('i'));
        }
    }
    let write = |(millis, is_binary): (u128, bool)| {
        let units = [("Gi", 1000 << 30), ("Mi", 1000 << 20), ("Ki", 1000 << 10), ("", 1000)];
        let unit = units.into_iter().skip(if is_binary { 0 } else { 3 }).find(|(_, size)| millis.is_multiple_of(*size));
        let (suffix, size) = unit.unwrap_or(("m", 1));
        format!("{}{suffix}", millis / size)
    };
    sums.into_iter().map(|(name, sum)| (name.chars().take(320).collect(), write(sum))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_add_up_in_any_notation() {
        for (terms, total) in [
            (["2", "3800m"], "5800m"),
            (["1.5", "500m"], "2"),
            (["8Gi", "1048576Ki"], "9Gi"),
            (["1.5Gi", "1Ki"], "1572865Ki"),
            (["1k", "24"], "1024"),
            (["1e3", "1E"], "1000000000000001000"),
            (["1n", "1Ki"], "1024001m"),
            (["7", "-1"], "7"),
            (["7", "1e99"], "7"),
            (["7", "1.2.3"], "7"),
            (["7", ""], "7"),
        ] {
            let terms = terms.map(|term| Quantities::from([("x".to_owned(), term.to_owned())]));
            assert_eq!(sum(terms.iter())["x"], total, "{terms:?}");
        }
    }
}
