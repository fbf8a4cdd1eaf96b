//! Kubernetes resource quantities, such as `500m`, `4Gi` and `1e3`.

/// The quantity in thousandths, rounded up. `None` if it is malformed, negative or absurd.
pub fn millis(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let (twos, tens): (u32, i32) = match suffix {
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "" => (0, 0),
        "k" => (0, 3),
        "M" => (0, 6),
        "G" => (0, 9),
        "T" => (0, 12),
        "P" => (0, 15),
        "E" => (0, 18),
        "Ki" => (10, 0),
        "Mi" => (20, 0),
        "Gi" => (30, 0),
        "Ti" => (40, 0),
        "Pi" => (50, 0),
        "Ei" => (60, 0),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let scaled = digits.checked_mul(1 << twos)?;
    let tens = tens.checked_add(3)?.checked_sub(fraction.len().try_into().ok()?)?;
    let power = 10u128.checked_pow(tens.unsigned_abs())?;
    if tens >= 0 { scaled.checked_mul(power) } else { Some(scaled.div_ceil(power)) }
}

/// The quantity in whole units, rounded up.
pub fn units(text: &str) -> Option<u64> {
    millis(text)?.div_ceil(1000).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_notation() {
        assert_eq!(millis("1900m"), Some(1900));
        assert_eq!(millis("0.5"), Some(500));
        assert_eq!(millis("1n"), Some(1));
        assert_eq!(units("1.5Gi"), Some(3 << 29));
        assert_eq!(units("129e6"), Some(129_000_000));
        assert_eq!(units("2E"), Some(2_000_000_000_000_000_000));
    }

    #[test]
    fn refuses_nonsense() {
        for text in ["", "Gi", "-1", "1.2.3", "1GB", "1e999", "1e2147483647", "."] {
            assert_eq!(millis(text), None, "{text}");
        }
    }
}
