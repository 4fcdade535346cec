// Drops a box twice.
fn main() {
    let number = Box::into_raw(Box::new(7u64));
    unsafe {
        drop(Box::from_raw(number));
        drop(Box::from_raw(number));
    }
}
