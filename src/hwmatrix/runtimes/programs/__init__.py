"""What the runners of compiled test programs share: their toolchains, their build and their driver."""
