"""What a model is given: features as columns, labels as classes, stamps as steps of a clock."""
