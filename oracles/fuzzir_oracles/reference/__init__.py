"""What each operator and each kernel must give, as bounds."""
