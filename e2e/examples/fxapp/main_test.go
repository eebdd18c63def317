package main

func Example() {
	main()
	// Output: 8 MiB came back, ending in BLOB
}
