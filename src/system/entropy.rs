//! The one source of the random part of VMs' names.

#[cfg(test)]
thread_local! {
    pub static SEEDED: std::cell::RefCell<Option<rand::rngs::StdRng>> = const { std::cell::RefCell::new(None) };
}

pub fn draw() -> u128 {
    #[cfg(test)]
    if let Some(drawn) = SEEDED.with_borrow_mut(|rng| rng.as_mut().map(rand::RngExt::random)) {
        return drawn;
    }
    rand::random()
}
