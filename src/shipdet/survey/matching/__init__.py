"""Import of licenses, AIS logs and earlier surveys, which `shipdet.register` then checks vessels against."""
