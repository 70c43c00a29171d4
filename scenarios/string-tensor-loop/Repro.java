import org.tensorflow.types.TString;

/** No other TensorFlow call may come first: any would load the library and hide the bug. */
public class Repro {
    public static void main(String[] args) {
        int made = 0;
        while (made < 100) {
            TString.vectorOf("AB", "C").close();
            made++;
        }
        System.out.println("made " + made + " string tensors");
    }
}
