"""The SQL behind savings. It counts calls and tokens, and `aisoc_cost.savings` prices them."""
