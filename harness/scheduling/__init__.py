"""When jobs run, and the attempts that they leave."""
