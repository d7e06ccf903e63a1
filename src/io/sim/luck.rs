//! Which unsynced changes survive.

use fastrand::Rng;

/// A coin with a bias of its own.
///
/// The telling cuts are lopsided, such as every data write kept and the WAL's all lost, and a fair
/// coin for each sector would never toss one.
pub(super) struct Luck {
    rng: Rng,
    share: f32,
}

impl Luck {
    pub fn draw(rng: &mut Rng) -> Self {
        let share = match rng.u8(..8) {
            0..=1 => 0.0,
            2..=3 => 1.0,
            4 => 0.95,
            _ => rng.f32(),
        };
        Self {
            rng: rng.fork(),
            share,
        }
    }

    pub fn keeps(&mut self) -> bool {
        self.rng.f32() < self.share
    }
}
