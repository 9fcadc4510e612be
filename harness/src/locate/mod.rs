//! A model's operators, judged one by one.
