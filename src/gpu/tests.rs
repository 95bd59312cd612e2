mod backends;
mod plans;
