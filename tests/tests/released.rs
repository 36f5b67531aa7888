//! What users stored with earlier releases still opens. The samples are in `tests/released`.

use barewire::fabric::Address;

#[test]
fn addresses_have_the_bytes_of_version_1() {
    let lines = include_str!("../released/addresses-1.txt").lines();
    for line in lines.filter(|line| !line.starts_with('#')) {
        let (text, digits) = line.split_once(' ').unwrap();
        let (address, digits) = (text.parse::<Address>().unwrap(), digits.replace(' ', ""));
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
        let mut bytes: Vec<_> = (0..digits.len()).step_by(2).map(byte).collect();
        bytes.resize(64, 0);
        assert_eq!(Address::from_bytes(&bytes), Ok(address));
        assert_eq!(address.to_bytes()[..], bytes, "{address}");
    }
}
