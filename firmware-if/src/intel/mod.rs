//! Intel gigabit controllers.
