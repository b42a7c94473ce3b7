"""Block effects: the part of an outcome that is due to a row's time or stratum, and not to its setting."""
